"""Import paths of earlier releases. The gate itself imports none of them."""
