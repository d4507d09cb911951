# Point Transformer V3, unedited. Run beside a clone of github.com/Pointcept/PointTransformerV3.
defaults: [compat, _self_]

model: PointTransformerV3.model:PointTransformerV3
inputs: [{grid_coord: positions, coord: centres, feat: features, offset: offsets}]
output: feat
repeatable: true  # it shuffles its orders in evaluation too

layers: [$adapter, $after, {linear: $num_classes, name: head}]
