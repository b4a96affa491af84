import os

from judges import example, write


def test_its_paths_are_relative_to_the_current_folder(cli):
    write("a", [example(id=0)])
    reading, writing = os.pipe()
    with open(writing, "w") as pipe:
        pipe.write("{input: a, output: out}")
    with open(reading):
        assert cli("plan", f"/dev/fd/{reading}", "--json").json["read"] == 1
