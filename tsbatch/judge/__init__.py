"""Has a model check the reasoning of rare correct traces. No stage waits for it."""
