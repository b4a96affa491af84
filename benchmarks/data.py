"""Makes each input, and the environment for datatrove, the first time that it is needed."""

import gzip
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
BIN = Path(sys.executable).parent


@dataclass(frozen=True)
class Data:
    root: Path
    scale: float

    @property
    def _inputs(self) -> Path:
        return self.root / ("data" if self.scale == 1 else f"data-{self.scale}")

    def folder(self, name: str) -> Path:
        folder = self._inputs / name
        if not folder.exists():
            print(f"generating {name}", file=sys.stderr)
            unfinished = folder.with_suffix(".unfinished")
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir(parents=True)
            self._generate(name, unfinished)
            unfinished.rename(folder)
        return folder

    def remove_enlarged(self) -> None:
        """Each of these serves one comparison, and together they would take 40 GB."""
        for pattern in ("*-x[0-9]*", "*-ten-times"):
            for folder in self._inputs.glob(pattern):
                shutil.rmtree(folder)

    def _generate(self, name: str, folder: Path) -> None:
        if name == "demo":
            subprocess.run([sys.executable, HERE.parent / "configs/demo_data.py", folder], check=True)
        elif name == "tabular-gzip":
            with ThreadPoolExecutor() as pool:
                list(pool.map(lambda path: _compress(path, folder), self.folder("tabular").iterdir()))
        elif name == "tabular-one-gzip":
            with gzip.open(folder / "all.tfrecord.gz", "wb", compresslevel=6) as packed:
                for path in sorted(self.folder("tabular").iterdir()):
                    packed.write(path.read_bytes())
        elif repeated := re.fullmatch(r"(\w+)-x(\d+)", name):
            for copy in range(int(repeated[2])):
                for path in self.folder(repeated[1]).iterdir():
                    shutil.copy(path, folder / f"{copy}{path.name}")
        elif name == "tabular-quarter":
            for path in sorted(self.folder("tabular").iterdir())[:4]:
                (folder / f"part{path.name[3:8]}.tfrecord").hardlink_to(path)
        elif name == "tabular-quarter-parquet":
            for path in sorted(self.folder("tabular-parquet").iterdir())[:4]:
                (folder / f"part{path.name[6:11]}.parquet").hardlink_to(path)
        elif name == "tabular-many":
            self._converted(folder, f"output.shards={round(20_000 * self.scale)}")
        elif name == "tabular-parquet":
            self._converted(folder, "output.format=parquet", "output.shards=16")
        elif name == "tabular-later":  # a hundredth of the records went, a few changed, and all are shuffled
            steps = ["filter=score < 0.99", "derive.i0=i0 + 1 if score < 0.001 else i0", "output.shuffle=true"]
            self._converted(folder, *steps, "output.shards=16")
        elif raw := re.fullmatch(r"(csv|jsonl|chats)(-ten-times|-tenth)?", name):
            scale = self.scale * {None: 1, "-ten-times": 10, "-tenth": 0.1}[raw[2]]
            subprocess.run([sys.executable, HERE / "raw_workloads.py", raw[1], folder, str(scale)], check=True)
        elif name in ("coco", "coco-annotations"):
            photos, boxes, *tiny = (20_000, 150_000) if name == "coco" else (118_000, 860_000, "tiny")
            counts = (str(round(count * self.scale)) for count in (photos, boxes))
            subprocess.run([sys.executable, HERE / "coco_workload.py", folder, *counts, *tiny], check=True)
        elif name == "scenes":
            subprocess.run([sys.executable, HERE / "photos.py", folder, str(round(20_000 * self.scale))], check=True)
        elif name == "table":
            rows = (f"row{4 * row:09d},{row % 3}\n" for row in range(round(1_000_000 * self.scale)))
            (folder / "weights.csv").write_text("id,weight\n" + "".join(rows))
        else:
            share = 0.1 if name.endswith("-tenth") else 1
            arguments = [name.removesuffix("-tenth"), folder, str(self.scale * share)]
            subprocess.run([sys.executable, HERE / "workloads.py", *arguments], check=True)

    def _converted(self, folder: Path, *settings: str) -> None:
        """Only the data files of a conversion of `tabular`."""
        options = [word for setting in settings for word in ("--set", setting)]
        convert = [BIN / "tfrebuild", "convert", self.folder("tabular"), "--to", folder / "all", *options]
        subprocess.run(convert, check=True, capture_output=True)
        for path in (folder / "all/data").iterdir():
            path.rename(folder / path.name)
        shutil.rmtree(folder / "all")

    def newest_tokenizers(self) -> Path:
        """A folder for PYTHONPATH, since `transformers` keeps the environment's own below version 1.0."""
        folder = self.root / "tokenizers"
        install = [BIN / "uv", "pip", "install", "-q", "--python", sys.executable, "--no-deps", "--target", folder]
        subprocess.run([*install, "tokenizers>=1.0"], check=True)
        return folder

    def datatrove_python(self) -> Path:
        """datatrove needs an environment of its own."""
        environment = self.root / "datatrove"
        python, finished = environment / "bin/python", environment / "finished"
        if not finished.exists():
            subprocess.run([BIN / "uv", "venv", "-q", "--clear", "--python", sys.executable, environment], check=True)
            packages = ["datatrove", "spacy", "xxhash<4", "orjson", "regex", "tokenizers"]
            install = [BIN / "uv", "pip", "install", "-q", "--compile-bytecode", "--python", python, *packages]
            subprocess.run(install, check=True)
            finished.touch()
        return python


def _compress(path: Path, folder: Path) -> None:
    """At zlib's default level, as TensorFlow writes."""
    with path.open("rb") as plain, gzip.open(folder / f"{path.name}.gz", "wb", compresslevel=6) as packed:
        shutil.copyfileobj(plain, packed, 1 << 20)
