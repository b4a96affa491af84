"""The configs that start from raw files, or that cut and group records. Each also runs on Dask."""

import io
import json
import random
import runpy
import shutil
import wave
from collections import Counter
from itertools import accumulate, pairwise
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from annotated import coco, photos
from chats import judge_of, write_model
from conftest import ROOT
from distributed import LocalCluster
from judges import column, data_files, example, image, manifest_of, read_corpus, read_split, value, write
from PIL import Image

import tfrebuild

tfds.core.utils.gcs_utils._is_gcs_disabled = True  # or it would look for the dataset in its bucket


@pytest.fixture(scope="module")
def dask():
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        yield "--runner", "DaskRunner", "--dask_client_address", cluster.scheduler_address


@pytest.fixture
def run(cli, dask):
    shutil.copytree(ROOT / "configs", ".", dirs_exist_ok=True)
    Path("data").mkdir()

    def both(name, *options):
        ran = cli("run", f"{name}.yaml", *options)
        cli("run", f"{name}.yaml", *options, "--set", "output=null", "--set", f"output={output_on_dask(name)}", *dask)
        assert data_files("on_dask") == data_files(f"rebuilt/{name}")
        return ran

    return both


def output_on_dask(name):
    return json.dumps(manifest_of(f"rebuilt/{name}")["config"]["output"] | {"path": "on_dask"})


def test_the_recipes_show_every_config_as_it_is():
    recipes = (ROOT / "docs/recipes.md").read_text()
    for path in (ROOT / "configs").glob("*.yaml"):
        assert f"```yaml\n{path.read_text()}```" in recipes, path.name


def test_boxes(run):
    Path("data/photos").mkdir()
    rows = [(f"{n % 10}.jpg", ("cat", "dog")[n % 3 == 0], n, 2, n + 10, 22) for n in range(25)]
    Path("data/boxes.csv").write_text(
        "filename,class,xmin,ymin,xmax,ymax\n0.jpg,,,,,\n" + "".join(f"{','.join(map(str, r))}\n" for r in rows)
    )
    for n in range(10):
        Path(f"data/photos/{n}.jpg").write_bytes(image(n, (40 + n, 44)))
    run("boxes")
    train, validation = (read_split("rebuilt/boxes", split) for split in ("train", "validation"))
    assert (len(train), len(validation)) == (8, 2)
    for record in train + validation:
        name = value(record, "image/filename")
        own, features = [row for row in rows if row[0] == name], tf.train.Example.FromString(record).features.feature
        assert features["image/encoded"].bytes_list.value == [Path("data/photos", name).read_bytes()]
        assert value(record, "image/object/bbox/xmax") == pytest.approx([row[4] / (40 + int(name[0])) for row in own])
        assert value(record, "image/object/class/label") == [1 + (row[1] == "dog") for row in own]
    assert 'id: 2\n  name: "dog"' in Path("rebuilt/boxes/vocabularies/label_map.pbtxt").read_text()
    assert '<span class="box"' in Path("rebuilt/boxes/report.html").read_text()


def test_boxes_were_drawn_on_the_upright_photo(run):
    Path("data/photos").mkdir()
    exif = Image.Exif()
    exif[0x0112] = 6
    for n in range(5):
        Path(f"data/photos/{n}.jpg").write_bytes(image(n, (40, 20), exif=exif))
    rows = "".join(f"{n}.jpg,cat,0,0,10,30\n" for n in range(5))
    Path("data/boxes.csv").write_text(f"filename,class,xmin,ymin,xmax,ymax\n{rows}")
    run("boxes")
    (record,) = read_split("rebuilt/boxes", "validation")
    stored = tf.train.Example.FromString(record).features.feature["image/encoded"].bytes_list.value[0]
    assert tf.io.decode_jpeg(stored).shape == (40, 20, 3)
    assert [value(record, f"image/object/bbox/{edge}") for edge in ("xmax", "ymax")] == [0.5, 0.75]


def test_coco(run):
    objects = {f"{n}.jpg": [{"iscrowd": 0}, {"category_id": 3, "iscrowd": int(n > 0)}] for n in range(40)}
    photos(*(f"data/coco/train2017/{name}" for name in objects))
    coco("data/coco/annotations/instances_train2017.json", objects)
    run("coco")
    records = read_split("rebuilt/coco")
    assert Counter(str(value(record, "image/object/class/label")) for record in records) == {"1": 39, "[1, 3]": 2}


def test_segmentation(cli):
    shutil.copy(ROOT / "configs/segmentation.yaml", ".")
    photos(*(f"data/roads/images/{n}.jpg" for n in range(5)))
    Path("data/roads/masks").mkdir()
    for n in range(5):
        Image.fromarray(np.tile(np.uint8([0, 9]), (20, 20))).save(f"data/roads/masks/{n}.png")
    cli("run", "segmentation.yaml")
    (row,) = pq.read_table(next(Path("rebuilt/segmentation/data").glob("validation*"))).to_pylist()
    mask = np.asarray(Image.open(io.BytesIO(row["mask"]["bytes"])))
    assert (mask.shape, np.unique(mask).tolist()) == ((256, 256), [0, 9])
    pytest.importorskip("torch")
    recipe = (ROOT / "docs/recipes.md").read_text().partition("## Segmentation folders")[2].partition("\n## ")[0]
    codes = [block.partition("```")[0] for block in recipe.split("```python")[1:]]
    for code, shape in zip(codes, [(4, 256, 256, 3), (4, 3, 256, 256)], strict=True):
        exec(code, names := {"tfrebuild": tfrebuild})
        assert (tuple(names["images"].shape), np.unique(names["classes"]).tolist()) == (shape, [0, 9])


def test_clicks(run):
    rng = random.Random(0)
    Path("data/clicks").mkdir()
    for file in range(3):
        rows = (
            f"{rng.randrange(2500)},u{int(rng.expovariate(1 / 60))},{ts},2031-03-{1 + ts // 250:02d},"
            f"s{int(rng.expovariate(1 / 20))},{rng.randrange(400) / 4},{int(rng.random() < 0.2)}\n"
            for ts in range(file, 3000, 3)
        )
        Path(f"data/clicks/{file}.csv").write_text("id,user,ts,day,site,price,label\n" + "".join(rows))
    run("clicks")
    judged = duckdb.sql("""
        with latest as (from 'data/clicks/*.csv' qualify ts = max(ts) over (partition by id)),
        kept as (
            select *, day < '2031-03-10' as in_train from latest
            qualify count(*) over (partition by user) >= 5 and row_number() over (partition by user order by ts) <= 20
        ),
        sites as (
            select site, row_number() over (order by count(*) desc, site) - 1 as number
            from kept where in_train group by site having count(*) >= 5
        ),
        fit as (select avg(price) as m, stddev_pop(price) as s from kept where in_train)
        select id, in_train, label, coalesce(number, -1), (price - m) / s from kept left join sites using (site), fit
    """).fetchall()
    expected = {id: rest for id, *rest in judged}
    for split in ("train", "test"):
        ids, sites, zs, weights = (column("rebuilt/clicks", name, split) for name in ("id", "site", "z", "w"))
        thinned = {id for id, own in expected.items() if own[:2] == [True, 0] and split == "train"}
        assert set(ids) - thinned == {id for id, own in expected.items() if own[0] == (split == "train")} - thinned
        assert sites == [expected[id][2] for id in ids] and zs == pytest.approx([expected[id][3] for id in ids])
        assert weights == [10 if id in thinned else 1 for id in ids]
        assert len(thinned & set(ids)) == pytest.approx(len(thinned) / 10, rel=0.4)


def test_ranking(run, corpus):
    if not (corpus.parent / "raw/ranking-csv").is_dir():
        pytest.skip("the folder `raw` is not beside the corpus")
    Path("data/ranking").symlink_to(corpus.parent / "raw/ranking-csv")
    run("ranking")
    ours = {value(record, "query_id"): record for record in read_split("rebuilt/ranking")}
    published = [record for path, own in read_corpus("ml4ir-ranking").items() if "test" in path for record in own]
    assert len(ours) == len(published) == 1500
    for record in map(tf.train.SequenceExample.FromString, published):
        own = ours[record.context.feature["query_id"].bytes_list.value[0].decode()]
        steps = {name: each.feature[0] for name, each in record.feature_lists.feature_list.items()}
        for name, feature in {**record.context.feature, **steps}.items():
            theirs = getattr(feature, feature.WhichOneof("kind")).value
            assert np.ravel(value(own, name)).tolist() == [x.decode() if isinstance(x, bytes) else x for x in theirs]


def test_episodes(run, corpus):
    Path("data/bridge").symlink_to(corpus / "bridge-tfds")
    run("episodes")
    names = "episode_metadata/file_path", "episode_metadata/episode_id"
    episodes = [record for own in read_corpus("bridge-tfds").values() for record in own]
    expected = Counter(
        (*(value(each, name) for name in names), n, *value(each, "steps/action")[14 * n : 14 * n + 28])
        for each in episodes
        for n in range(4)
    )
    found = [
        [(*(value(each, name) for name in (*names, "window")), *value(each, "steps/action")) for each in windows]
        for windows in (read_split("rebuilt/episodes", split) for split in ("train", "validation"))
    ]
    assert Counter(found[0] + found[1]) == expected and {w[:2] for w in found[0]}.isdisjoint(w[:2] for w in found[1])
    first = next(iter(tfds.builder_from_directory(Path("rebuilt/episodes/data").absolute()).as_dataset(split="train")))
    assert [step["action"].shape for step in first["steps"]] == [(7,)] * 4


def test_speakers(run):
    rng = random.Random(0)
    for number in range(200):
        (path := Path(f"data/recordings/speaker{number % 40}/{number}.wav")).parent.mkdir(parents=True, exist_ok=True)
        with wave.open(str(path), "wb") as file:
            file.setparams((1, 2, 8000, 0, "NONE", ""))
            file.writeframes(bytes(2 * rng.randrange(80 * (1 + number % 40))) + bytes(2))
    run("speakers")
    tables = [pq.read_table(next(Path("rebuilt/speakers/data").glob(f"{s}*"))) for s in ("train", "validation", "test")]
    frames = np.array([sum(len(sound["bytes"]) - 44 for sound in table["audio"].to_pylist()) for table in tables])
    assert frames / frames.sum() == pytest.approx([0.8, 0.1, 0.1], abs=0.01)
    assert sum(len(set(table["speaker"].to_pylist())) for table in tables) == 40


def test_chat(run):
    """A packed batch, as `trl` collates it, teaches a model exactly what its chats do one by one."""
    import torch
    import transformers
    from trl.trainer.sft_trainer import DataCollatorForLanguageModeling

    runpy.run_path("chat_data.py")["write_chats"](Path("data/chats.jsonl"), 80)
    judge = judge_of(write_model("model"))
    run("chat", "--set", "steps.1.chat.with=model")
    template = Path("chat_tools.jinja").read_text()
    chats = {}
    for row in map(json.loads, Path("data/chats.jsonl").read_text().splitlines()):
        ids = judge.apply_chat_template(row["messages"], row.get("tools"), chat_template=template)["input_ids"]
        chats[tuple(ids)] = row["messages"]
    packs = pq.read_table("rebuilt/chat/data").to_pylist()
    apart = [
        [{name: pack[name][start:end] for name in ("input_ids", "labels")} for start, end in pairwise(edges)]
        for pack in packs
        for edges in [[0, *accumulate(pack["seq_lengths"])]]
    ]
    assert sorted(tuple(row["input_ids"]) for rows in apart for row in rows) == sorted(chats)
    for row in (row for rows in apart for row in rows):
        said = [message for message in chats[tuple(row["input_ids"])] if message["role"] == "assistant"]
        calls = (json.dumps(each.get("tool_calls", [{}])[0].get("function"), ensure_ascii=False) for each in said)
        turns = [each["content"] or f"<tool_call>{call}</tool_call>" for each, call in zip(said, calls, strict=True)]
        assert judge.decode([label for label in row["labels"] if label >= 0]).split("<|im_end|>") == [*turns, ""]

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=len(judge), initializer_range=0.5, **sizes)
    )
    collate = DataCollatorForLanguageModeling(pad_token_id=0)
    with torch.no_grad():
        packed, unpacked = (model(**collate(rows), use_cache=False).loss for rows in (packs[-1:], apart[-1]))
    assert len(apart[-1]) > 1 and packed.item() == pytest.approx(unpacked.item(), rel=1e-5)


def test_pretraining(run, cli):
    rng, words = random.Random(0), [f"w{n}" for n in range(500)]
    model = {"type": "WordLevel", "vocab": {word: n for n, word in enumerate(["?", *words])}, "unk_token": "?"}
    whole = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, "model": model}
    Path("tokenizer.json").write_text(json.dumps(whole))
    web, books, news = ([" ".join(rng.choices(words, k=200)) for _ in range(40)] for _ in range(3))
    spoilt = [books[0], books[1] + " w1", "short", "Lorem ipsum " * 30]
    Path("data/web").mkdir(), Path("data/books").mkdir()
    Path("data/web/a.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in web + spoilt))
    pq.write_table(pa.table({"text": books}), "data/books/a.parquet")
    write("data/news/a.tfrecord", [example(text=text) for text in news])
    Path("data/eval.jsonl").write_text(json.dumps({"question": " ".join(news[0].split()[50:70])}) + "\n")
    local = "--set", "steps.4.derive.tokens.with=tokenizer.json"
    run("pretraining", *local)
    manifest = manifest_of("rebuilt/pretraining")
    assert [step["records_out"] for step in manifest["steps"][:4]] == [122, 121, 120, 119]
    tokens = {key["key"]: (key["measure_before"], key["measure_after"]) for key in manifest["splits"]["train"]["keys"]}
    assert tokens == {
        "web": (8000, pytest.approx(11900, abs=200)),
        "books": (8000, pytest.approx(7140, abs=200)),
        "news": (7800, pytest.approx(4760, abs=200)),
    }
    assert "7,800" in cli("plan", "pretraining.yaml", *local).out
    blocks = column("rebuilt/pretraining", "tokens")
    pieces = [piece for block in blocks for piece in np.split(block, np.flatnonzero(np.array(block) == 50256))]
    whole = {" ".join(f"w{id - 1}" for id in piece[1:]) for piece in pieces if len(piece) == 201}
    assert {len(block) for block in blocks} == {512} and len(whole) > 40 and whole <= {*web, *books, *news[1:]}
