"""Makes a store look as if a later release had written to it."""

from hashlib import sha256

from tokenloom.storage.store import Store

FEATURE = "woven-spans"


def give_a_feature(project, ref):
    """Its new file is listed where only a release with the feature would look, so any other gc would delete it."""
    store, (name, _, number) = Store(project.store), ref.partition("@")
    manifest = f"artifacts/{store.get(f'datasets/{name}/{number}.json')['dataset']}.json"
    digest = sha256(b"spans").hexdigest()
    store.files.write(spans := f"data/{digest[0]}/{digest}.spans", b"spans")
    store.put(manifest, store.get(manifest) | {"features": [FEATURE], "spans": [spans]})


def all_files(project):
    return project.stored("data/*/*") | project.stored("artifacts/*/*") | project.stored("datasets/*/*.*")
