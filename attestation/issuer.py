"""The one check that needs the network. A party makes it; the enclave has no use for it."""

from attestation.errors import EvidenceRefused
from attestation.evidence import Evidence
from attestation.fetch import Fetcher
from attestation.policy import Policy


def confirm_issuer(evidence: Evidence, policy: Policy, *, key_set_url: str = "") -> None:
    """Ask the issuer whether a token's archived key is its own. Other evidence needs no network.

    A party must call this before it sends a secret: offline, nothing stands behind an OIDC key.
    """
    if policy.kind == "tdx" or policy.issuer == "google-pki" or policy.simulated:
        return
    from attestation.tokens.keys import KEY_SET_URLS, fetch_key_set

    published = fetch_key_set(Fetcher(), key_set_url or KEY_SET_URLS[policy.issuer])
    archived = () if evidence.kind == "tdx" else evidence.keys
    # Whole entries: a name can be copied, and so can numbers beside another chain.
    if not archived or any(key not in published for key in archived):
        problem = "the token is signed with a key that its issuer does not publish"
        raise EvidenceRefused("token_key_not_published", problem)
