"""What PyTorch's DataLoader makes of our datasets."""

import pytest
from judges import example, write

torch = pytest.importorskip("torch")

from tfrebuild.torch import RecordDataset, RecordStream  # noqa: E402


class Shifted(RecordDataset):
    def __getitem__(self, number):
        return super().__getitem__(number)["id"] + 100


class Inherited(Shifted):
    pass


class Both(Shifted):
    def __getitem__(self, number):
        return super().__getitem__(number)

    def __getitems__(self, numbers):
        return [self[number] for number in numbers]


class Batched(RecordDataset):
    def __getitems__(self, numbers):
        return [record["id"] + 100 for record in super().__getitems__(numbers)]


@pytest.mark.parametrize("kind", [Shifted, Inherited, Both, Batched])
def test_a_subclass_has_its_say_once(kind):
    write("in", [example(id=n) for n in range(3)])
    dataset = kind("in")
    for given in (dataset, torch.utils.data.Subset(dataset, range(3))):
        assert next(iter(torch.utils.data.DataLoader(given, 3))).tolist() == [100, 101, 102]
    assert dataset[1] == 101


@pytest.mark.parametrize(("batch_size", "drop_last", "batches"), [(4, False, 4), (6, True, 0), (None, False, 10)])
def test_the_length_of_a_loader_is_its_number_of_batches(batch_size, drop_last, batches):
    write("in", [example(id=n) for n in range(10)])
    stream = RecordStream("in")
    loader = torch.utils.data.DataLoader(stream, batch_size, num_workers=2, drop_last=drop_last)
    assert (len(loader), sum(1 for _ in loader), len(stream)) == (batches, batches, 10)


class Evens(RecordStream):
    def __iter__(self):
        return (record for record in super().__iter__() if record["id"] % 2 == 0)


def test_a_length_that_cannot_be_known_is_refused():
    write("in", [example(id=n) for n in range(10)])
    chained = torch.utils.data.ChainDataset([RecordStream("in"), RecordStream("in", filter="id < 7")])
    alone = torch.utils.data.DataLoader(chained, 4)
    assert len(alone) == len(list(alone)) == 5
    with pytest.raises(TypeError, match="cannot be counted"):
        len(torch.utils.data.DataLoader(chained, 4, num_workers=2))
    with pytest.raises(TypeError, match="a __len__ of its own"):
        len(torch.utils.data.DataLoader(Evens("in"), 4))
    assert [record["id"] for record in list(Evens("in"))] == [0, 2, 4, 6, 8]
