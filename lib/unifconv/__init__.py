"""The mathematics and the training of Nagarajan and Kolter (2019).

Nothing is imported here, so that a run depends on the modules it uses and on no others.
"""

# The declaration that `pytest_claims.cacheable(__name__)` would make. Each set-up names its files.
__cacheable__: dict[str, object] = {}
