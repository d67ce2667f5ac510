"""The files that go into and come out of a model: arrays, images and labels."""
