# Scores the checkpoint of train_samssr_l_x2.yml.
# Once `make weights` has bundled samssr_l_x2, that is used until experiments/*samssr_l_x2* exists.
name: samssr_l_x2
model_type: LFSRModel
scale: 2
num_gpu: auto

datasets:
  test:
    name: test scenes
    type: LFPairedImageDataset
    dataroot_gt: datasets/test.lmdb
    ang_res: 5

path:
  pretrain_network_g: experiments/samssr_l_x2/models/net_g_latest.pth

val:
  save_img: true
  tiling: auto  # basiclfsr selects the published protocol
  self_ensemble: false
