"""How pip would install this very benchkit again, as a CI job has to."""

import json
import re
from importlib import metadata

from benchkit.config.project import PACKAGE

# An unrelated project has the name benchkit on PyPI, so a requirement must always have a URL.
UNKNOWN_ORIGIN = "benchkit @ git+URL"


def own_requirement() -> str:
    """Return a requirement with the URL and commit that it came from, or UNKNOWN_ORIGIN."""
    try:
        recorded = metadata.distribution("benchkit").read_text("direct_url.json")  # PEP 610
    except metadata.PackageNotFoundError:
        return f"benchkit @ {PACKAGE.parent.as_uri()}"
    if recorded is None:  # pip records no origin for what it found by name
        return UNKNOWN_ORIGIN
    origin = json.loads(recorded)
    # This is for a file that gets committed, and a query or a password may be a token.
    url = re.sub(r"(?<=//)(?!git@)[^/]*@|\?.*", "", origin["url"])
    if source := origin.get("vcs_info"):
        url = f"{source['vcs']}+{url}@{source['commit_id']}"
    if folder := origin.get("subdirectory"):
        url += f"#subdirectory={folder}"
    return f"benchkit @ {url}"
