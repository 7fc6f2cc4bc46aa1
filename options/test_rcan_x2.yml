# pretrain_network_g may also be BasicSR's published RCAN checkpoint.
name: rcan_x2
model_type: LFSRModel
scale: 2
num_gpu: auto

datasets:
  test:
    name: test scenes
    type: LFPairedImageDataset
    dataroot_gt: datasets/test.lmdb
    ang_res: 5

network_g:
  type: PerView
  network:
    type: RCAN
    num_in_ch: 3
    num_out_ch: 3
    num_feat: 64
    num_group: 10
    num_block: 20
    upscale: 2

path:
  pretrain_network_g: experiments/rcan_x2/models/net_g_latest.pth

val:
  save_img: true
  tiling: auto  # basiclfsr selects the published protocol
  self_ensemble: false
