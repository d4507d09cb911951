# Settings for data that is read from a folder.
defaults: [loading, _self_]

path: ???
train: null  # patterns, such as '*_2024*', or a file that lists the split
val: null
test: null
test_fraction: 0.15
together: auto  # what a draw keeps on one side: folder, a column of the table, or a regular expression
classes: null
cache_dir: null
table: null  # a CSV file with a row for each file or sample
key: null  # its column that names them
label: null  # the column or field of the classes
targets: null  # columns or fields of real values, for task=regression
vectors: null  # targets that turn with the points, such as {offset: [dx, dy, dz]}
published_splits: null  # a preset's patterns, each replaced by that of its name above
exclude: null  # patterns for the files that are no data
text_encoding: null  # of text without a byte-order mark, such as cp1252; by default UTF-8
