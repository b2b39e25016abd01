"""Import paths of earlier releases, such as `gate.runners.engine`. The gate itself imports none of them."""
