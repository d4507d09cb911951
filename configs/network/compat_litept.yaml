# LitePT-S, unedited. Run inside a clone of github.com/prs-eth/LitePT.
defaults: [compat_ptv3, _self_]

model: litept.model:LitePT
