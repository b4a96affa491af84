"""Reads the headers of sounds with `soundfile`, which is imported only when there are some."""

import io
import re
from typing import Any

from tfrebuild.core.errors import ConfigError
from tfrebuild.core.formats.media.image_files import Undecodable

# Of MPEG 1 and of the later versions, in kbit/s, for layer 3.
_BIT_RATES = (
    (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),
    (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
)


def _library() -> Any:
    try:
        import soundfile
    except (ImportError, OSError):  # the package may be there without libsndfile
        raise ConfigError(
            "reading sounds needs the soundfile package.\nRun `pip install 'tfrebuild[audio]'`."
        ) from None
    return soundfile


def duration(data: bytes) -> float:
    """In seconds. It is -1 for what is no sound, or does not say how long it is."""
    soundfile = _library()
    try:
        with soundfile.SoundFile(io.BytesIO(data)) as sound:
            if sound.format == "MP3" and not re.search(b"Xing|Info|VBRI", data[: _after_tag(data) + 64]):
                return _duration_by_frames(data, sound.samplerate)
            return float(sound.frames / sound.samplerate) if sound.frames < 2**62 else -1
    except soundfile.SoundFileError:
        return -1


def _after_tag(data: bytes) -> int:
    """Where an MP3's first frame starts. The size of an ID3 tag has seven bits in each byte."""
    return 10 + sum(byte << 7 * (3 - at) for at, byte in enumerate(data[6:10])) if data.startswith(b"ID3") else 0


def _duration_by_frames(data: bytes, sample_rate: int) -> float:
    """Without a header, the library guesses an MP3's length from the bit rate of its first frame."""
    at = _after_tag(data)
    samples = 0
    while at + 4 <= len(data) and data[at] == 0xFF and data[at + 1] & 0xE6 == 0xE2:
        is_later_version = not data[at + 1] & 0x08
        bit_rate = 1000 * _BIT_RATES[is_later_version][data[at + 2] >> 4]
        if not bit_rate:
            break
        in_frame = 576 if is_later_version else 1152
        samples += in_frame
        at += in_frame // 8 * bit_rate // sample_rate + (data[at + 2] >> 1 & 1)
    is_whole = at + 4 > len(data) or data.startswith((b"TAG", b"APETAGEX"), at)
    return samples / sample_rate if is_whole else -1


def samples(data: bytes) -> tuple[Any, int]:
    """As float32, with a row for each frame and a column for each channel; and the sampling rate."""
    soundfile = _library()
    try:
        values, rate = soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)
        return values, rate
    except soundfile.SoundFileError:
        raise Undecodable("it is no sound that soundfile reads") from None


def decodes(data: bytes) -> bool:
    soundfile = _library()
    try:
        with soundfile.SoundFile(io.BytesIO(data)) as sound:
            while len(sound.read(1 << 16, "int16")):
                pass
    except soundfile.SoundFileError:
        return False
    return True
