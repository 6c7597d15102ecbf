"""Take out the jQuery and RequireJS that Quarto loads from a CDN on any page with HTML output.

No output here uses them, and Quarto has no setting to leave them out.
"""

import os
import re
from pathlib import Path

UNUSED = re.compile(
    r'<script src="https://[^"]*/(?:jquery|require)\.min\.js"[^>]*></script>'
    r"|<script[^>]*>define\('jquery',[^<]*</script>"
)

for output in os.environ["QUARTO_PROJECT_OUTPUT_FILES"].splitlines():
    if output.endswith(".html"):
        page = Path(output)
        page.write_text(UNUSED.sub("", page.read_text(encoding="utf-8")), encoding="utf-8")
