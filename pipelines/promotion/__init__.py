"""What follows a verdict: verifying, promoting, revoking and serving."""

from mfarm_gate.pipelines.promotion.approvals import promote, revoke, verify

__all__ = ["promote", "revoke", "verify"]
