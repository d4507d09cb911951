# MinkUNet14A of Choy, Gwak and Savarese (2019).
defaults: [base, _self_]

stem_width: 32
stem_kernel: 5
widths: [32, 64, 128, 256, 128, 128, 96, 96]  # four levels down, then four up
depths: [1, 1, 1, 1, 1, 1, 1, 1]

layers:
  - {unit: {channels: $stem_width, kernel_size: $stem_kernel}, name: stem}
  - concat:
      - - descend: {stage: 0}
        - concat:
            - - descend: {stage: 1}
              - concat:
                  - - descend: {stage: 2}
                    - concat:
                        - [descend: {stage: 3}, up: '$widths[4]']
                        - identity
                    - residuals: {stage: 4}
                    - up: $widths[5]
                  - identity
              - residuals: {stage: 5}
              - up: $widths[6]
            - identity
        - residuals: {stage: 6}
        - up: $widths[7]
      - identity
    name: unet
  - {residuals: {stage: 7}, name: last}
  - {linear: $num_classes, name: head}

blocks:
  descend:
    stage: 0
    layers:
      - down: $in
      - residuals: {stage: $stage}
  residuals:
    stage: 0
    layers:
      - {projected: '$widths[$stage]', repeat: '$depths[$stage]'}
  projected:  # `basic`, with a norm in a shortcut that changes the width
    channels: $in
    layers:
      - residual:
          layers:
            - unit: $channels
            - $conv: {out_channels: $channels, bias: false}
            - $norm
          shortcut:
            sequential: [linear: {out_channels: $channels, bias: false}, $norm]
            when: $in != $channels
      - $act
