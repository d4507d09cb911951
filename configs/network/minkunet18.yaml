# MinkUNet18A of Choy, Gwak and Savarese (2019).
defaults: [minkunet14, _self_]

depths: [2, 2, 2, 2, 2, 2, 2, 2]
