"""The steps that several commands share: plan, find the model, score, judge."""
