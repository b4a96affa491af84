"""`pack`: puts each split's lists together into records of a given length."""

from tfrebuild.core.engine.passes.step import Position, Step
from tfrebuild.core.steps.pack.cut import PackCut
from tfrebuild.core.steps.pack.lists import PackLists
from tfrebuild.core.steps.pack.spec import PackSpec
from tfrebuild.core.steps.pack.whole import PackWhole


class Pack(PackLists):
    @classmethod
    def from_spec(cls, spec: PackSpec, position: Position) -> list[Step]:
        return [(PackWhole if spec.whole else PackCut)(spec, position)]


STEP = Pack
