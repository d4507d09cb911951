# MinkUNet34C of Choy, Gwak and Savarese (2019).
defaults: [minkunet14, _self_]

widths: [32, 64, 128, 256, 256, 128, 96, 96]
depths: [2, 3, 4, 6, 2, 2, 2, 2]
