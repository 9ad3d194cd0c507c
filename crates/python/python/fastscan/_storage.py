"""Locations and storage options, as the engine takes them."""

import os
from collections.abc import Mapping
from pathlib import Path

from fastscan.errors import PlanError

# The names that object_store, Polars, fsspec and PyIceberg have for each of the shell's options.
_SPELLINGS = {
    "aws.access_key_id": ["access_key_id", "key"],
    "aws.secret_access_key": ["secret_access_key", "secret"],
    "aws.session_token": ["session_token", "token"],
    "aws.region": ["region", "region_name", "default_region"],
    "aws.endpoint": ["endpoint", "endpoint_url"],
    "aws.allow_http": ["allow_http"],
    "aws.skip_signature": ["skip_signature", "anon", "anonymous"],
}
_OPTIONS = {name: option for option, names in _SPELLINGS.items() for name in names}


def setting(value: object) -> str:
    """A setting's value as text."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def location(source: str | os.PathLike[str]) -> str:
    """A path that exists is meant as it is, whatever characters a glob would find in it."""
    text = os.fspath(source)
    if "://" in text:
        return text
    path = Path(text).expanduser().absolute()
    if os.path.exists(path):
        return path.as_uri() + ("/" if path.is_dir() else "")
    if not any(character in text for character in "*?["):
        raise PlanError(f"There is no file or folder {path}")
    return str(path) + ("/" if text.endswith("/") else "")


def _option(name: str) -> str | None:
    plain = name.lower().replace("-", "_")
    for prefix in ("aws_", "aws.", "s3.", "client."):
        plain = plain.removeprefix(prefix)
    return _OPTIONS.get(plain)


def options(given: Mapping[str, object] | None) -> dict[str, str]:
    """The `OPTIONS` of `CREATE EXTERNAL TABLE` that `storage_options` stand for."""
    found = {}
    for name, value in (given or {}).items():
        option = _option(name) or (name if name.startswith("gcp.") else None)
        if option is None:
            known = ", ".join(names[0] for names in _SPELLINGS.values())
            raise PlanError(f"{name!r} is not a storage option. Those for S3 are {known}")
        if value is not None:
            found[option] = setting(value)
    return found


def iceberg_options(properties: Mapping[str, object]) -> dict[str, str]:
    """The options among the properties of a PyIceberg table. Those for S3 outrank those for any client."""
    found = {}
    for prefix in ("client.", "s3."):
        named = ((_option(name), value) for name, value in properties.items() if name.startswith(prefix))
        found.update({option: setting(value) for option, value in named if option and value is not None})
    if found.get("aws.endpoint", "").startswith("http://"):
        found["aws.allow_http"] = "true"
    return found
