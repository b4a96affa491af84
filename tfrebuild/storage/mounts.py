"""Buckets that are mounted as folders, as gcsfuse does it."""

import errno
import os
import shutil
from pathlib import Path

import psutil

from tfrebuild.exceptions import ConfigError
from tfrebuild.storage.local import is_within, real

# These rename a folder file by file, if at all, and perhaps only a small one.
_BUCKET_TYPES = ("gcsfuse", "s3fs", "goofys", "geesefs", "blobfuse", "mountpoint-s3", "rclone")
# gcsfuse says EMFILE of a folder that holds more files than its --rename-dir-limit.
_CANNOT_RENAME = (errno.EMFILE, errno.ENOTSUP, errno.ENOSYS, errno.EXDEV, errno.EPERM)


def is_mounted_bucket(path: str) -> bool:
    """By the type of its file system; or, where that is not one we know, by trying to rename a folder there."""
    path = real(path)
    mounts = [mount for mount in psutil.disk_partitions(all=True) if is_within(path, mount.mountpoint)]
    nearest = sorted(mounts, key=lambda mount: len(mount.mountpoint))[-1:]
    named = [f"{mount.fstype} {mount.device}" for mount in nearest if "fuse" in mount.fstype]
    place = next(folder for folder in (Path(path), *Path(path).parents) if _is_place_to_try(folder, path))
    trial = place / f".{os.path.basename(path)}.tfrebuild-trial"  # one name, so that the next run clears a dead one's
    shutil.rmtree(trial, ignore_errors=True)
    try:
        os.makedirs(trial / "folder")
        (trial / "folder/file").touch()
        if not _renames(f"{trial}/folder/file"):
            raise ConfigError(
                f"files cannot be renamed in {place}, so no dataset can be published there.\n"
                "If it is a mounted bucket, write to its gs:// or s3:// path."
            )
        return any(kind in name for name in named for kind in _BUCKET_TYPES) or not _renames(f"{trial}/folder")
    except OSError:  # whatever keeps this from being written will stop the run, with the right path in its message
        return False
    finally:
        shutil.rmtree(trial, ignore_errors=True)


def _is_place_to_try(folder: Path, output: str) -> bool:
    """Beside the output, unless that is another file system."""
    return os.path.isdir(folder) and (str(folder) != output or os.path.ismount(folder))


def _renames(path: str) -> bool:
    try:
        os.rename(path, f"{path}-renamed")
    except OSError as error:
        if error.errno in _CANNOT_RENAME:
            return False
        raise
    return True
