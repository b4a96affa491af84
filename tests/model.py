"""The steps in plain Python. A record is a dict, with its split under `_split`. A step takes and gives a list.

Expressions are simply evaluated. A step that draws at random appears only in a form that does not.
"""

import csv
import statistics
from collections import Counter, defaultdict


def value(expression, record):
    return eval(str(expression), {}, record)


def by_key(records, key):
    groups = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return groups


def table(path):
    with open(path) as file:
        return [{name: int(cell) for name, cell in row.items()} for row in csv.DictReader(file)]


def sample(records, size):
    assert size == 1.0
    return records


def join(records, spec):
    rows = {row.pop("key"): row for row in table(spec["table"])}
    return [record | rows[record[spec["key"]]] for record in records if record[spec["key"]] in rows]


def derive(records, spec):
    return [record | {name: value(rule, record) for name, rule in spec.items()} for record in records]


def prune(records, spec):
    name = spec["features"]
    return [record | {name: [x for x in record[name] if value(spec["keep"], {name: x})]} for record in records]


def filter(records, rule):
    return [record for record in records if value(rule, record)]


def exclude(records, spec):
    listed = {row["key"] for row in table(spec["table"])}
    return [record for record in records if record[spec["key"]] not in listed]


def dedupe(records, spec):
    ranked, keep = list(enumerate(records)), spec["keep"]
    if keep == "last":
        ranked.reverse()
    elif keep != "first":
        ranked.sort(key=lambda pair: pair[1][keep["max"]], reverse=True)
    ranked.sort(key=lambda pair: pair[1]["_split"] == "train")
    best = [group[0] for group in by_key(ranked, lambda pair: tuple(pair[1][name] for name in spec["key"])).values()]
    return [record for _, record in sorted(best, key=lambda pair: pair[0])]


def split(records, spec):
    return [record | {"_split": value(spec["by"], record)} for record in records]


def resample(records, spec):
    copies = (value(spec["weight"], record) if record["_split"] == "train" else 1 for record in records)
    return [
        record | ({spec["write_inverse"]: 1 / times} if "write_inverse" in spec else {})
        for record, times in zip(records, copies, strict=True)
        for _ in range(times)
    ]


def map(records, spec):
    return [new | {"_split": record["_split"]} for record in records for new in spec["python"](dict(record))]


def columns(records, spec):
    return [{spec["rename"].get(name, name): own for name, own in record.items()} for record in records]


def explode(records, spec):
    name = spec["features"]
    return [record | {name: item, spec["index"]: n} for record in records for n, item in enumerate(record[name])]


def window(records, spec):
    name, size, stride, made = spec["features"], spec["size"], spec["stride"], []
    for record in records:
        items, held = record[name], 0
        for start in range(0, len(items), stride):
            if start + size <= len(items) or (spec["remainder"] == "keep" and held < len(items)):
                made.append(record | {name: items[start : start + size]})
                held = start + size
    return made


def group(records, spec):
    made, kept = [], {"_split", spec["by"], *spec["first"]}
    for members in by_key(records, lambda record: (record["_split"], record[spec["by"]])).values():
        members.sort(key=lambda record: record[spec["order"]])
        made.append({name: own if name in kept else [m[name] for m in members] for name, own in members[0].items()})
    return made


def pack(records, spec):
    name, length, made = spec["feature"], spec["length"], []
    for split, members in by_key(records, lambda record: record["_split"]).items():
        items = [item for record in members for item in [*record[name], spec["separator"]]]
        made += [{"_split": split, name: items[at - length : at]} for at in range(length, len(items) + 1, length)]
    return made


def aggregate(records, spec):
    records = [dict(record) for record in records]
    functions = {"count": len, "sum": sum, "min": min, "max": max, "mean": statistics.fmean, "std": statistics.pstdev}
    for members in by_key(records, lambda record: (record["_split"], record[spec["per"]])).values():
        for name, call in spec["features"].items():
            function, inner = call[:-1].split("(")
            values = [value(inner or 0, record) for record in members]
            order = sorted(range(len(values)), key=values.__getitem__)
            for rank, at in enumerate(order):
                members[at][name] = rank if function == "rank" else functions[function](values)
    return records


def vocabulary(records, spec):
    ((name, own),) = spec.items()
    counts = Counter(item for record in records if record["_split"] == "train" for item in record[name])
    known = sorted((item for item in counts if counts[item] >= own["min_count"]), key=lambda x: (-counts[x], x))
    ids = {item: number for number, item in enumerate(known[: own["size"]])}
    return [record | {name: [ids.get(item, -1) for item in record[name]]} for record in records]


def traced(name, records, spec):
    """The step, where each record lists under `_from` the input's records that it is made of."""
    made = globals()[name](records, spec)
    if name == "group":
        return [record | {"_from": sum(record["_from"], ())} for record in made]
    if name != "pack":
        return made
    marked = [record | {spec["feature"]: [record["_from"]] * (len(record[spec["feature"]]) + 1)} for record in records]
    owners = [
        items[at - spec["length"] : at]
        for members in by_key(marked, lambda record: record["_split"]).values()
        for items in [[item for record in members for item in record[spec["feature"]]]]
        for at in range(spec["length"], len(items) + 1, spec["length"])
    ]
    return [record | {"_from": sum(items, ())} for record, items in zip(made, owners, strict=True)]


REASONS = {
    "join": "join_missing",
    "filter": "filter",
    "exclude": "excluded",
    "dedupe": "duplicate",
    "resample": "resample",
    "map": "map",
    "explode": "no_items",
    "window": "no_items",
    "pack": "items_dropped",
}


def fates(records, steps):
    """For each record: where it is written, the step and the reason that dropped it, and what it may have lost to."""
    found = [{"written": [], "step": None, "reason": None, "rivals": set()} for _ in records]
    records = [record | {"_from": (number,)} for number, record in enumerate(records)]
    for number, step in enumerate(steps):
        ((name, spec),) = step.items()
        after = traced(name, records, spec)
        left = {origin for record in after for origin in record["_from"]}
        for record in records:
            for origin in set(record["_from"]) - left:
                found[origin] |= {"step": number, "reason": REASONS[name]}
                if name == "dedupe":
                    (winner,) = (each for each in after if all(each[key] == record[key] for key in spec["key"]))
                    found[origin]["rivals"].add(winner["_from"][0])
                if name == "exclude":
                    found[origin]["rivals"].add([row["key"] for row in table(spec["table"])].index(record[spec["key"]]))
        records = after
    for split, members in sorted(by_key(records, lambda record: record["_split"]).items(), reverse=True):
        for position, record in enumerate(members):
            for origin in set(record["_from"]):
                found[origin]["written"].append({"split": split, "position": position})
    return found
