"""What follows a verdict: verifying, promoting, revoking and serving."""

from mfarm_gate.pipelines.promotion.approvals import governing, promote, revoke, verify, verify_signature

__all__ = ["governing", "promote", "revoke", "verify", "verify_signature"]
