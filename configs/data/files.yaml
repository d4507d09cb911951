# Settings for data that is read from a folder.
defaults: [loading, _self_]

path: ???
train: null  # patterns, such as '*_2024*'
val: null
test: null
test_fraction: 0.15
classes: null
cache_dir: null
