"""Import paths of earlier releases, such as `pipelines.plan`. The gate itself imports none of them."""
