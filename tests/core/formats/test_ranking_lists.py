"""`input.kind: elwc`."""

import pytest
import tensorflow as tf
from examples import run_steps
from judges import example, read_corpus, read_split, write

import tfrebuild


def test_ranking_lists(corpus, cli):
    folder = corpus / "ranking-elwc-text"
    assert "input.kind: elwc" in str(cli("inspect", folder, "--json").json["warnings"])
    run_steps(input={"files": str(folder), "kind": "elwc"})
    for stored, opened in zip(read_corpus(folder.name)["train_elwc.tfrecord"], read_split("out"), strict=True):
        # A BytesList's one field has the number of a list's examples.
        examples, context = tf.train.BytesList.FromString(stored).value, tf.train.SequenceExample.FromString(opened)
        assert examples and context.context.feature
        for step, payload in enumerate(examples):
            for name, feature in tf.train.Example.FromString(payload).features.feature.items():
                assert context.feature_lists.feature_list[name].feature[step] == feature
    write("plain/a", [example(id=1)])
    with pytest.raises(tfrebuild.DataError, match=r"no ExampleListWithContext"):
        run_steps(input={"files": "plain", "kind": "elwc"})
