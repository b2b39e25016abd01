"""Import paths of earlier releases, such as `gate.remedy.lessons`. The gate itself imports none of them."""
