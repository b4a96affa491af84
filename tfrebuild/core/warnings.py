"""The warnings, each with why the result is right all the same.

A warning is for a result that is right and surprising. One that may be wrong, have lost something or leak is mended, or
stops the run. A value of a feature stands in quotes, by which the manifest knows to leave the warning out.
"""

from collections.abc import Iterable, Mapping, Sequence

from tfrebuild.core import limits
from tfrebuild.core.errors import counted, listed

MANY_COPIES = 20  # of one record


def _names(names: Iterable[str], most: int = 50) -> str:
    return listed(names, most, repr)


# Files


def records_left_out(reason: str, paths: Sequence[str]) -> str:
    """They are no part of the dataset: the config or a card chooses other files, or they are known to be summaries or
    caches. Any other such file stops the run.
    """
    return f"left out, though they hold records ({reason}): {listed(paths, 3)}; name one as an input to read it"


def not_in_manifest(paths: Sequence[str]) -> str:
    """One that may hold records also stops the run, unless `input.format` says to do without it."""
    return f"skipped, as the manifest does not list them: {listed(paths, 3)}"


def other_formats_left_out(reason: str, paths: Sequence[str]) -> str:
    """`input.format` chooses the files."""
    return f"left out, as {reason}: {listed(paths, 3)}"


def held_out_file_in_several_forms(first: str, second: str) -> str:
    """The input has no other file, so all records count alike, in a split that nothing divides or learns from."""
    return f"{first} and {second} are both read; if they are copies, name one set with a glob"


def descriptions_unheeded(folders: Sequence[str]) -> str:
    """A glob is the way to choose other files than they list."""
    return f"a manifest or card is heeded only if its folder is the input: {listed(folders, 3)}"


# Annotations


def annotations_unread(what: Iterable[str], has_masks: bool) -> str:
    """The records have the documented features, and the annotations stay where they are."""
    remedy = "; `input.masks: true` adds the masks" if has_masks else ""
    return f"the annotations also hold {listed(what, 12)}, which the records do not{remedy}"


def images_without_annotations(paths: Sequence[str]) -> str:
    """Labelling tools write no file for an image in which nothing was marked."""
    return f"{counted(len(paths), 'image')} without an annotation file, and so without objects: {listed(paths, 3)}"


def objects_without_outlines() -> str:
    """No pixel of theirs is marked, and none is made up."""
    return "some objects have no segmentation, so their masks are empty"


def split_repeats_another(split: str, other: str, path: str) -> str:
    """Each image is there once, and none passes for held out from a split that has it."""
    return f"{path} gives {split} the very images of {other}, so there is no such split"


def other_tasks_left_out(paths: Sequence[str]) -> str:
    """The dataset's own lists say which images are meant for detection."""
    return (
        f"left out, as only the image sets of other tasks list them: {listed(paths, 3)}; "
        "`input.splits: merge` reads every image"
    )


def class_zero_in_use(name: str) -> str:
    """The label map lists every id that the records have."""
    return f"the class {name!r} has the id 0, which the Object Detection API keeps for the background"


# Dropping records


def _drops(where: str, count: int | None) -> str:
    return f"{where} drops {'records' if count is None else counted(count, 'record')}"


def filter_lacks_values(where: str, count: int | None, written_names: Mapping[str, str]) -> str:
    """A record without a score does not have one above 0.5. Where Python would keep it, the run stops."""
    tests = " or ".join(f"{name} is None" for name in written_names.values())
    return (
        f"{_drops(where, count)} for which it is unknown: some have no {_names(written_names)}. "
        f"To keep them, begin it with: {tests} or"
    )


def filter_unknown(where: str, count: int | None, names: Sequence[str]) -> str:
    """Likewise for a value that cannot be computed."""
    return (
        f"{_drops(where, count)} for which it is unknown, from an index out of range, a division by zero or the like "
        f"in {_names(names) or 'it'}. To keep them, write: (FILTER) is None or (FILTER)"
    )


def function_gave_none(where: str, count: int | None, function: str, lacking: Sequence[str]) -> str:
    """None is false in Python too."""
    cause = f" (some have no {_names(lacking)})" if lacking else ""
    return f"{_drops(where, count)} for which {function} returns None{cause}; return True to keep them"


def small_sample(split: str, records: int) -> str:
    """There is no more to take."""
    return f"sample: {split} has only {counted(records, 'record')}, so all are kept"


def nothing_excluded(where: str, problem: str) -> str:
    """None of the listed keys is there, not even with other case or spaces, which stops the run."""
    return f"{where}: {problem}"


def other_key_changed(where: str, names: Sequence[str]) -> str:
    """Both datasets' keys are made alike, so that equal records are found."""
    return (
        f"{where}: earlier steps change {_names(names)}, so they change the other dataset's too; "
        "to compare with it as it is stored, name it as `other_key`"
    )


def too_few_items(where: str, records: int) -> str:
    """An empty list has no item, and a short one no window. The manifest counts them."""
    return f"{where}: {counted(records, 'record')} had too few items to give any"


def no_assistant(where: str, records: int) -> str:
    """A model could learn nothing from them. The manifest counts them."""
    return f"{where}: {counted(records, 'chat')} had no turn of the assistant's"


def template_leaves_out(where: str, what: str) -> str:
    """The ids are those that `transformers` gives, and the model sees no more than this when it is used."""
    return f"{where}: the template leaves out {what}; if they are to be learnt from, name another under `template`"


def nothing_to_pack(where: str, records: int, feature: str) -> str:
    """Only that feature stays, so nothing of those records could. The manifest counts them."""
    return f"{where}: {counted(records, 'record')} had no {feature!r}"


# Splits


def uneven_split(split: str, share: float, asked: float, by_measure: bool) -> str:
    """No group is parted, which matters more, and the shares are as near as whole groups allow."""
    what = "measure" if by_measure else "records"
    return f"groups stay whole, so {split} gets {share:.1%} of the {what} instead of {asked:.1%}"


def many_groups(where: str) -> str:
    """It is a guess before the scan. Past the limit, the run stops."""
    return (
        f"{where}.group takes at most {limits.DISTINCT_KEYS:,} groups, and this input may have more. "
        "If so, the run stops once it has counted them."
    )


def hashed_keys_shared(where: str, records: int) -> str:
    """`hash` divides train alone. The other split may be meant to have the same users, as one of a later week is."""
    return (
        f"{where}.hash: train shares keys with a split that was already there, in {counted(records, 'record')}; "
        "to keep them apart, first `exclude` that split by the key"
    )


def text_in_folders() -> str:
    """Every line is there. Unlike those of images, the folders of text files often only divide a corpus."""
    return "each line of text is a record, and its folder gives no label; for one, derive `_file.split('/')[-2]`"


def no_train(where: str) -> str:
    """Each record is in the split that it names."""
    return f"{where}.by leaves no record in train"


def split_read_early(where: str) -> str:
    """The input has the splits that it names. One that looks for a split which is not there yet stops the run."""
    return (
        f"{where} reads `_split` before `split`, so it sees the input's splits, not the new ones; "
        "to see those, put it after `split` in `steps`"
    )


def empty_split(split: str) -> str:
    """It never had a record, or a filter names it. A step that empties one otherwise stops the run."""
    return f"the split {split} has no records, so it gets no shard"


# Resampling. In each of these, the counts are exactly those that the config asks for.


def short_of_target(max_copies: int | None, keys: int, records: int) -> str:
    """`max_copies` is documented to win."""
    return f"max_copies: {max_copies} leaves {counted(keys, 'key')} {records:,} records short of their target"


def bounds_change_size(size: int, difference: int) -> str:
    """`min_count` and `max_count` are documented to win."""
    more = "more" if difference > 0 else "fewer"
    return f"the bounds apply last, so there are {abs(difference):,} {more} records than size: {size}"


def unlisted_weights(records: int) -> str:
    """A record that nothing is said of stays as it is. A key that is only spelt otherwise stops the run."""
    have = "has no weight listed and gets" if records == 1 else "have no weight listed and get"
    return f"{counted(records, 'record')} {have} 1; set `default` to choose"


def large_weights() -> str:
    """The weights say so."""
    return f"resample.weight, a number of copies, repeats some records over {MANY_COPIES} times; see max_copies"


def keys_repeated(split: str, which: str, most: float) -> str:
    """A rare key needs that many copies for its share."""
    return f"in {split}, records of {which} are repeated over {MANY_COPIES} times (up to {most:,.0f}); see max_copies"


def keys_thinned(split: str, which: str, share: float) -> str:
    """A common key must lose that many for its share."""
    return f"in {split}, most records of {which} are dropped (up to {share:.0%})"


def key_looks_continuous(split: str, distinct: int, records: int) -> str:
    """Each value is a key, as asked."""
    return (
        f"in {split}, the key looks continuous or unique: {distinct:,} values in {records:,} records; "
        "bin it, as in `floor(age / 10)`"
    )


def keys_absent(split: str, count: int, shown: str) -> str:
    """A key cannot be in a split that has none of its records."""
    return f"{counted(count, 'key')} {'is' if count == 1 else 'are'} absent from {split}: {shown}"


# New features


def derived_nothing(where: str) -> str:
    """What it is computed from is absent. Text that cannot be read stops the run."""
    return f"{where} has no value in any record, so the feature is absent"


def indexes_single_values(where: str, feature: str) -> str:
    """To an expression every list is flat."""
    return (
        f"{where} counts in the single values of {feature!r}, not in the rows of its shape; "
        "`prune` and `window` choose whole rows"
    )


def unused_keys(where: str, keys: Iterable[str]) -> str:
    """A mapping may list more than these records have. A key that is only spelt otherwise stops the run."""
    return f"{where} lists what no record has: {_names(keys, 20)}"


def tokenizer_setting_off(where: str, setting: str) -> str:
    """No token is lost, added or left to chance."""
    return f"{where}: the tokenizer's own {setting} is switched off, so texts keep their ids"


def no_figure(where: str, cause: str, records: int, features: Iterable[str]) -> str:
    """There is no such figure, and none is made up."""
    return (
        f"{where}: {cause} for {counted(records, 'record')}, so {_names(features, 20)} is absent there; "
        "give a fallback in a `derive` step, as in `NAME or 0`"
    )


def figures_not_kept(where: str, most: int) -> str:
    """Every record has its figures. A run that asks for them with `fitted` stops."""
    return f"{where}: its figures are not kept in `fitted/`, since it has more than {most:,} keys"


def other_output(output: str, changes: Sequence[str]) -> str:
    """`why` tells what a run would do now, and says "would"."""
    return f"the dataset in {output} may differ from this, because {'; '.join(changes)}"


def run_would_stop(problem: str) -> str:
    """The records that `why` was asked about are dropped all the same."""
    return f"a run would stop, because {problem.splitlines()[0].removesuffix('.')}"


def mostly_unknown(where: str, name: str, unknown: int, values: int) -> str:
    """A few new records may well have only new values, and `fitted` has checked that they are made alike."""
    return (
        f"{where}: {unknown:,} of {counted(values, 'value')} of {name!r} are not in what was learnt, so their id is -1"
    )


# Class names


def classes_renumbered(label: str, path: str) -> str:
    """Each record keeps its class, and each number means one class."""
    return f"the inputs number the classes of {label!r} differently, so those of {path} are matched by name"


def label_maps_disagree(folder: str) -> str:
    """The numbers stay, and no name is claimed for them."""
    return f"the label maps in {folder} disagree, so none is used; name one under `schema.features`"


def repeated_class_names(label: str, names: Sequence[str]) -> str:
    """The classes stay apart, with their numbers."""
    return (
        f"several classes of {label!r} have the same name, so an output adds its number to each later one: "
        f"{_names(names)}"
    )


def class_names_left_out(label: str, problem: str) -> str:
    """The values stay, and no name is claimed for them."""
    return f"{label!r} {problem}, so the input's names for it are left out"


def unnamed_classes(label: str, numbers: Sequence[int]) -> str:
    """The other classes have their right names, and no name is claimed for these."""
    return f"{label!r} holds numbers that its label map skips ({listed(numbers)}), so those classes are named by number"


def class_names_unsure(where: str, labels: Sequence[str]) -> str:
    """Likewise."""
    return (
        f"{where} gave another number of records, so nothing shows that {_names(labels)} kept its classes, "
        "and their names are left out; declare them under `schema.features`"
    )


# Outputs


def types_of_features(reason: object) -> str:
    """No value changes: one that such a type cannot hold stops the run."""
    return f"{reason}, so the columns get the types of features: int64, float32 and strings"


def rejects_rounded(features: Iterable[str]) -> str:
    """The rejects only show which records went, and the inputs still have every digit."""
    return f"the rejects are Examples, so they hold {_names(dict.fromkeys(features))} as float32"


def too_many_for_the_hub(shards: int, most: int) -> str:
    """The shards are fine anywhere else."""
    return (
        f"data/ gets {shards:,} files, and the Hugging Face Hub takes {most:,} in a folder; "
        "to upload it, lower `shards` or raise `shard_size`"
    )


def tfds_image_as_bytes(feature: str, problem: str) -> str:
    """The images are whole, and only their decoding is left to the reader."""
    return f"output.tfds: TFDS gives {feature!r} as encoded bytes, because {problem}"


def tfds_names_differ(feature: str, changes: Sequence[str]) -> str:
    """The numbers are the same, and the manifest has the names as they were."""
    return f"output.tfds: TFDS knows classes of {feature!r} by other names: {listed(changes)}"


def damage_skipped(place: str) -> str:
    """`input.on_damage: skip` asks for it, and the loss is counted."""
    return f"skipped {place}"


def left_behind(what: str, remedy: str) -> str:
    """The records are as the user's transform gave them, and nothing is claimed of what their numbers mean."""
    return f"{what} do not pass through a transform of your own; {remedy}"


# Running. None of these changes what is written.


def idle_workers(split: str, shards: int, size: str, workers: int | None, enough: int) -> str:
    """It is only slow."""
    others = f"the rest of the {workers:,} workers wait" if workers else "the rest of the cluster waits"
    return (
        f"{split} has only {counted(shards, 'shard')} of {size}, and one worker writes each while {others}; "
        f"use at least {enough:,} shards, or leave `output.shards` and `output.shard_size` out"
    )


def no_effect(options: Iterable[str], runner: str) -> str:
    """The job runs as it would without them."""
    return f"{', '.join(options)}: no effect on the {runner} runner with these paths"


# Looking at a dataset


def steps_unused(keys: Iterable[str]) -> str:
    """What is shown is true of the input."""
    return f"this command shows the input as it is, without {' or '.join(keys)}"


def ranking_lists() -> str:
    """They are counted rightly, as records that are no Examples."""
    return "these look like ranking lists (ExampleListWithContext); `input.kind: elwc` opens them"


def counts_rounded(counted_by: str) -> str:
    """The counts are exact for the rounded values."""
    return f"{counted_by} has too many distinct values, so they are rounded to 3 digits"


def counts_pruned(counted_by: str) -> str:
    """They are shown as least counts, and nothing is decided by them."""
    return f"{counted_by} has too many distinct values: only the commonest are counted, perhaps too low"


def spec_needs_widening(features: Iterable[str]) -> str:
    """No spec fits both kinds, and TensorFlow refuses the records that this one does not fit."""
    return (
        f"this spec fits {', '.join(features)} once widened: "
        "tfrebuild convert INPUT --to PATH --set schema.on_conflict=widen"
    )


# Gates


def count_changed(change: str) -> str:
    """Datasets grow and shrink, and both sides were large enough to judge."""
    return f"{change}. To fail on that, give --rules with `records: {{change: 0.2}}`"


def ignored_change(feature: str, cause: str) -> str:
    """The rules ask for it."""
    return f"{feature}, which the rules ignore: {cause}"


def too_few_to_judge(splits: Sequence[str], fewest: int) -> str:
    """The old side is as small, or a rule allows the size. A new side that alone is too small fails."""
    return (
        f"too few records to judge drift in {listed(splits)}: with fewer than {fewest} on a side, "
        "only a gross change shows"
    )


def only_counted(records: int) -> str:
    """The gate fails unless a rule under `records` says that counts are enough."""
    return f"{records:,} records are no Examples, so only records are counted"


def unmatched_without_key(records: int) -> str:
    """No gate depends on the matches."""
    return f"{records:,} records have no key, and are matched with none"


def keys_repeat(records: int, distinct: int) -> str:
    """Likewise."""
    return f"{records:,} records have only {distinct:,} keys; those that share one count once"


def keyless_records(records: int, key: str) -> str:
    """They share no value. A whole split or file without the key fails."""
    if records == 1:
        return f"1 record has no value of {key}, and so shares none"
    return f"{records:,} records have no value of {key}, and so share none"


def comparators_unused(features: Iterable[str]) -> str:
    """They say nothing of one dataset."""
    return f"the comparators of {listed(dict.fromkeys(features), 3)} need two datasets; `tfrebuild diff` takes two"
