"""Times that are given as text: how they are read, compared and put in order."""

import random
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from jobs import derived, run, values, write_rows

import tfrebuild
from tfrebuild import ConfigError, DataError


@pytest.mark.parametrize(
    ("function", "good", "value"), [("int", "7", 7), ("float", "1.5", 1.5), ("timestamp", "1970-01-02", 86400)]
)
def test_text_that_cannot_be_read(function, good, value):
    texts = [good, " ", None, "03/14/2031"]
    with pytest.raises(DataError, match=rf"line 4: derive.y: {function}\(\) cannot read '03/14/2031'"):
        derived(texts, f"{function}(x)")
    assert derived(texts, f"{function}(x, default=None)") == [value, None, None, None]
    assert derived(texts, f"{function}(x, default=-1)") == [value, -1, -1, -1]
    assert derived(texts, f'0 if "/" in x else {function}(x)') == [value, None, None, 0]
    rows = [{"x": text} for text in (good, "n/a")]
    assert len(run(rows, {"filter": f'x != "n/a" and {function}(x) > 0'})["train"]) == 1
    assert len(run(rows, {"filter": 'x != "n/a"'}, {"derive": {"y": f"{function}(x)"}})["train"]) == 1


@pytest.mark.parametrize(
    "form", ["%m/%d/%Y", "%d.%m.%y %H:%M", "%a, %d %b %Y %H:%M:%S %z", "%B %d, %Y %I:%M %p", "%Y%m%d%H%M%S.%f"]
)
def test_a_format_reads_what_python_reads(form):
    rng = random.Random(0)
    texts = [
        (datetime(1980, 1, 1, tzinfo=UTC) + timedelta(seconds=rng.randrange(2**31))).strftime(form) for _ in range(300)
    ]
    expected = [int(datetime.strptime(text, form).replace(tzinfo=UTC).timestamp()) for text in texts]
    assert derived(texts, f'timestamp(x, "{form}")') == expected


def test_a_day_that_does_not_exist_is_not_read():
    with pytest.raises(DataError, match="cannot read '2/31/2031'"):
        derived(["2/31/2031"], 'timestamp(x, "%m/%d/%Y")')


ORDERING = [
    {"group": {"by": "user", "order": "at"}},
    {"dedupe": {"key": "user", "keep": {"max": "at"}}},
    {"aggregate": {"features": {"r": "rank(at)"}}},
    {"aggregate": {"features": {"last": "max(at)"}}},
    {"filter": 'at >= "2031-03-10"'},
]


@pytest.mark.parametrize("step", ORDERING)
@pytest.mark.parametrize("text", ["9/28/2031 9:00", "28.09.2031", "Sep 28, 2031", "2031-9-28", "2031-09-28 9:00"])
def test_dates_are_not_sorted_as_text(step, text):
    with pytest.raises(DataError, match=f"written like '{text}'"):
        run([{"user": 1, "at": text}] * 2, step)


def test_iso_times_sort_by_their_instants():
    times = ["2031-10-26T02:30:00+02:00", "2031-10-26T02:10:00+01:00", "2031-10-26 01:20:00.5Z"]
    rows = [{"user": 1, "at": text} for text in reversed(times)]
    group, dedupe, rank, last = (run(rows, step)["train"] for step in ORDERING[:4])
    assert (group[0]["at"], dedupe[0]["at"], values(rank, "r"), last[0]["last"]) == (
        times,
        times[2],
        [2, 1, 0],
        times[2],
    )


@pytest.mark.parametrize("step", [{"group": {"by": "user", "order": "at", "fill": {"at": 0}}}, ORDERING[1]])
def test_an_order_needs_a_value_where_it_decides_something(step):
    rows = [{"user": 1, "at": 5}, {"user": 2}, {"user": 1}]
    assert len(run(rows[:2], step)["train"]) == 2
    with pytest.raises(DataError, match=r"line 3: .* has no value in this record"):
        run(rows, step)


def test_times_as_text_are_compared_by_their_instants():
    texts = ["2031-01-01 09:00", "2031-01-01T09:00:00+02:00", "2031-01-01T07:59:59.5Z"]
    assert derived(texts, 'int(x > "2031-01-01T08:00:00")') == [1, 0, 0]
    with pytest.raises(DataError, match="'never'"):
        derived([*texts, "never"], 'x > "2031-01-01"')


def test_numbers_are_not_sorted_as_text():
    with pytest.raises(DataError, match="10 comes before 9"):
        run([{"id": 1, "v": "9"}, {"id": 1, "v": "10"}], {"dedupe": {"key": "id", "keep": {"max": "v"}}})


def test_a_derived_time_is_still_a_time():
    steps = [{"derive": {"t": "timestamp(x)"}}, {"filter": 't >= "2031-01-02"'}]
    assert values(run([{"x": "2031-01-01"}, {"x": "2031-01-03"}], *steps)["train"], "x") == ["2031-01-03"]


@pytest.mark.parametrize("rule", ["str(ts)[:10]", "str(all_ts[0])", "[str(t) for t in all_ts]", "str(ok)"])
def test_str_of_a_time_or_a_boolean_does_not_give_the_stored_number(rule):
    time = datetime(1970, 1, 2)
    pq.write_table(pa.table({"ts": [time], "all_ts": [[time, time]], "ok": [True]}), "in.parquet")
    with pytest.raises(ConfigError, match=r"str\(\) of a"):
        run("in.parquet", {"derive": {"y": rule}})
    meant = {"count": "str(int(ts))", "seconds": "str(timestamp(ts))", "word": "str(ok == 1)"}
    (row,) = run("in.parquet", {"derive": meant})["train"]
    assert [row[name] for name in meant] == ["86400000000", "86400", "True"]


def test_the_advice_for_times_against_text_excludes_them():
    pq.write_table(pa.table({"id": [1, 2], "ts": [datetime(2031, 3, day, 10) for day in (1, 2)]}), "in.parquet")
    other = write_rows("held.jsonl", [{"ts": "2031-03-01 10:00:00"}])
    with pytest.raises(ConfigError, match=r"`key: timestamp\(ts\)`"):
        run("in.parquet", {"exclude": {"input": other, "key": "ts"}})
    assert values(run("in.parquet", {"exclude": {"input": other, "key": "timestamp(ts)"}})["train"], "id") == [2]


def in_two_units(path="in.parquet"):
    start = datetime(2024, 3, 10, 5)
    hour = timedelta(hours=1)
    columns = {
        "id": [0, 1],
        "ts": pa.array([start, start + 24 * hour], pa.timestamp("ns")),
        "end": pa.array([start + hour, start + 25 * hour], pa.timestamp("ms")),
        "day": [start.date()] * 2,
        "fine": pa.array([hour] * 2, pa.duration("ns")),
        "coarse": pa.array([hour] * 2, pa.duration("s")),
    }
    pq.write_table(pa.table(columns), path)
    return path


@pytest.mark.parametrize(
    "truth",
    [
        "fine / coarse == 1",
        "coarse * 2 > fine",
        "abs(-coarse) >= fine",
        "ts + 2 * coarse > end",
        "end % coarse == ts % fine",
        "coarse * 10**9 == fine",
        "fine / 1e9 == coarse",
        "fine // 1000000000 // 60 == 60",
        "float(fine) / coarse == 1",
        "int(coarse) * 3 > fine",
        "ts < end // 3600000 * 3600000",
        "timestamp(ts) // 60 // 60 // 24 >= day",
        "fine * 1e-9 - coarse == 0",
        "3600 / coarse * coarse == 3600",
    ],
)
def test_times_in_different_units_meet_through_arithmetic(truth):
    assert values(run(in_two_units(), {"derive": {"y": truth}})["train"], "y") == [1, 1]


def test_a_new_feature_keeps_its_unit():
    figures = {"aggregate": {"features": {"total": "sum(coarse)", "usual": "mean(coarse)"}}}
    truths = {"next": "day + 1", "later": "next > ts", "less": "fine < total", "same": "fine == usual"}
    row = run(in_two_units(), figures, {"derive": truths})["train"][0]
    assert [row[name] for name in ("later", "less", "same")] == [1, 1, 1]


@pytest.mark.parametrize("format", ["tfrecord", "parquet", "jsonl"])
def test_a_later_run_knows_the_units_of_an_output(format):
    output = {"path": "first", "format": format}
    tfrebuild.rebuild({"input": in_two_units(), "derive": {"took": "end - ts"}, "output": output})
    assert values(run("first", {"derive": {"y": "end > ts and took == coarse and fine == coarse"}})["train"], "y") == [
        1,
        1,
    ]


def test_outputs_in_other_units_are_excluded_and_not_merged():
    for unit in ("ms", "ns"):
        pq.write_table(pa.table({"ts": pa.array([datetime(2024, 3, 10)], pa.timestamp(unit))}), f"{unit}.parquet")
        tfrebuild.rebuild({"input": f"{unit}.parquet", "output": unit})
    pq.write_table(pa.table({"id": [0, 1], "ts": [datetime(2024, 3, day) for day in (10, 11)]}), "in.parquet")
    assert values(run("in.parquet", {"exclude": {"input": "ms", "key": "ts"}})["train"], "id") == [1]
    with pytest.raises(DataError, match="different units of time for 'ts'"):
        run(["ms", "ns"])
    with pytest.raises(DataError, match="hashes 'ts', which the files count in ms, ns"):
        run(["ms.parquet", "ns.parquet"], {"split": {"fractions": {"train": 0.5, "test": 0.5}, "hash": "ts"}})


def test_a_hashed_time_may_not_change_its_unit_from_one_run_to_the_next():
    times = [datetime(2024, 3, day) for day in range(1, 30)]
    config = {"input": "in.parquet", "split": {"fractions": {"train": 0.5, "test": 0.5}, "hash": "ts"}, "output": "out"}
    config["columns"] = {"rename": {"ts": "time"}}
    pq.write_table(pa.table({"ts": pa.array(times, pa.timestamp("ns"))}), "in.parquet")
    tfrebuild.rebuild(config)
    before = list(tfrebuild.records("out", split="test"))
    pq.write_table(pa.table({"ts": pa.array(times, pa.timestamp("us"))}), "in.parquet")
    with pytest.raises(DataError, match="count in ns, us"):
        tfrebuild.rebuild(config, overwrite=True)
    tfrebuild.rebuild(config | {"schema": {"features": {"ts": {"unit": "ns"}}}}, overwrite=True)
    assert list(tfrebuild.records("out", split="test")) == before


@pytest.mark.parametrize(
    "rule",
    ["fine > coarse * 60", "fine / 1e6 > coarse", "1000 * fine / coarse", "1 / coarse * fine", "1 / fine < 1 / coarse"],
)
def test_a_time_that_is_scaled_to_a_third_unit_stops(rule):
    with pytest.raises(ConfigError, match="scaled by hand"):
        run(in_two_units(), {"derive": {"y": rule}})
