"""What the watcher sends: chat messages, and requests for a GitHub workflow."""

import html
import logging
import os
import re
from dataclasses import dataclass
from urllib.parse import quote

import requests

from mfarm_gate.gate import environment
from mfarm_gate.gate.errors import AuditError, InputError
from mfarm_gate.gate.signing.statement import Version
from mfarm_gate.gate.text import printable

log = logging.getLogger(__name__)


def announce(text: str, level: int = logging.INFO) -> None:
    """Logs the text, and posts it to GATE_CHAT_WEBHOOK if that is set. A chat that is down stops nothing."""
    text = printable(text)
    log.log(level, "%s", text)
    if url := environment.chat_webhook():
        # Slack reads <…> as a link or a mention, and Mattermost reads @all and [a](b).
        plain = html.escape(text[:3000], quote=False).replace("@", "@\u200b").replace("](", "]\u200b(")
        try:
            requests.post(url, json={"text": plain}, timeout=10).raise_for_status()
        except requests.RequestException as error:  # its text holds the URL, which is a secret
            log.warning("The chat webhook failed (%s). Check GATE_CHAT_WEBHOOK.", type(error).__name__)


@dataclass(frozen=True)
class Workflow:
    """The GitHub workflow that audits a version when the watcher asks it to."""

    repository: str  # OWNER/REPO
    file: str = "audit.yml"
    ref: str = "main"

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w-]+/[\w.-]+", self.repository):
            raise InputError(f"'{self.repository}' is not a repository. Write --dispatch OWNER/REPO.")
        if not os.environ.get("GITHUB_TOKEN"):
            raise InputError("--dispatch needs GITHUB_TOKEN: a token with write access to the repository's Actions.")

    def dispatch(self, version: Version) -> None:
        """Asks GitHub to run the workflow on a version, and does not wait for it."""
        api = os.environ.get("GITHUB_API_URL", "https://api.github.com").rstrip("/")
        try:
            response = requests.post(
                f"{api}/repos/{self.repository}/actions/workflows/{quote(self.file, safe='')}/dispatches",
                json={"ref": self.ref, "inputs": {"model": str(version)}},
                headers={
                    "Authorization": f"Bearer {os.environ['GITHUB_TOKEN']}",
                    "Accept": "application/vnd.github+json",
                },
                timeout=30,
                allow_redirects=False,
            )
        except requests.RequestException as error:
            raise AuditError(f"GitHub does not answer ({type(error).__name__}). Check GITHUB_API_URL.") from None
        if response.status_code not in (200, 204):
            raise AuditError(
                f"GitHub answered {response.status_code} for {self.file} on {self.ref} of {self.repository}. "
                "Check those names, and that GITHUB_TOKEN may write to its Actions."
            )
