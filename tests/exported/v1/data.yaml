names:
  0: target
train: images
val: images
