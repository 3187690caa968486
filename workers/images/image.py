"""An image that this host has."""

from dataclasses import dataclass

from workers.images.runtime import Runtime


@dataclass(frozen=True)
class Image:
    runtime: Runtime
    # Containers start from the id, so that a tag that moves does not change a run halfway.
    id: str
    digest: str
    # Its WORKDIR, unless that is the root.
    workdir: str | None
    variables: dict[str, str]


def local_image(runtime: Runtime, name: str) -> Image | None:
    found = runtime.inspect("image", name)
    if found is None:
        return None
    config, image_id = found.get("Config") or {}, found["Id"].removeprefix("sha256:")
    variables = dict(line.partition("=")[::2] for line in config.get("Env") or [])
    published = [each.rpartition("@")[2] for each in found.get("RepoDigests") or []]
    return Image(
        runtime=runtime,
        id=image_id,
        # Under Docker, an image that was built here and never pushed has only its id.
        digest=found.get("Digest") or next(iter(published), f"sha256:{image_id}"),
        workdir=(config.get("WorkingDir") or "").rstrip("/") or None,
        variables=variables,
    )
