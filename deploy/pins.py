"""Prints the versions that workers must share with this machine, for the Dockerfile's PINS."""

from tfrebuild.pipelines.runners.worker_package import pins

print(*pins())
