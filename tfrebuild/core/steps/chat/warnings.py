"""The step's warnings, each with why the result is right all the same."""

from tfrebuild.core.errors import counted


def no_assistant(where: str, records: int) -> str:
    """A model could learn nothing from them. The manifest counts them."""
    return f"{where}: {counted(records, 'chat')} had no turn of the assistant's"


def template_leaves_out(where: str, what: str) -> str:
    """The ids are those that `transformers` gives, and the model sees no more than this when it is used."""
    return f"{where}: the template leaves out {what}; if they are to be learnt from, name another under `template`"
