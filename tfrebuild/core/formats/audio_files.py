"""Reads the headers of sounds with `soundfile`, which is imported only when there are some."""

import io
from typing import Any

from tfrebuild.core.errors import ConfigError


def _library() -> Any:
    try:
        import soundfile
    except (ImportError, OSError):  # the package may be there without libsndfile
        raise ConfigError("duration() needs the soundfile package.\nRun `pip install 'tfrebuild[audio]'`.") from None
    return soundfile


def duration(data: bytes) -> float:
    """In seconds. It is -1 for what is no sound, or does not say how long it is."""
    soundfile = _library()
    try:
        with soundfile.SoundFile(io.BytesIO(data)) as sound:
            return float(sound.frames / sound.samplerate) if sound.frames < 2**62 else -1
    except soundfile.SoundFileError:
        return -1
