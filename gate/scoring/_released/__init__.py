"""Import paths of earlier releases, such as `gate.scoring.engine`. The gate itself imports none of them."""
