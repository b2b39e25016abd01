"""The papers that a hospital files about a version: a CHAI model card, and a record for 45 CFR 92.210."""
