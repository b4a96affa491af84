"""One label for each class, where several files list the classes."""

from collections import Counter
from collections.abc import Mapping, Sequence

from tfrebuild.core.records.class_names import BACKGROUND, Names, Unnamed


def united_labels(each: Sequence[Mapping[int, str]]) -> tuple[list[dict[int, int]], dict[int, str]]:
    """For each list, the label of each of its numbers; and the name of each label.

    A class has the number that the first list with its name gives it, or the next free one if that is taken.
    """
    names: dict[int, str] = {}
    known: dict[tuple[str, int], int] = {}  # by a name, and by how often the list has had that name before
    labels = []
    for classes in each:
        seen: Counter[str] = Counter()
        by_number = {}
        for number, name in sorted(classes.items()):
            key = name, seen[name]
            seen[name] += 1
            if names.get(number) == name:
                by_number[number] = number
                continue
            if key not in known:
                known[key] = max(*names, *classes) + 1 if number in names else number
                names[known[key]] = name
            by_number[number] = known[key]
        labels.append(by_number)
    return labels, names


def names_from_zero(names: Mapping[int, str]) -> Names:
    if not names:
        return ()
    first = BACKGROUND[BACKGROUND[0] in names.values()]
    return first, *(names.get(label) or Unnamed(label) for label in range(1, max(names) + 1))
