# The recipe of `lfsr demo`. It takes about two minutes on two CPU cores.
name: demo
model_type: LFSRModel
scale: 4
num_gpu: auto
manual_seed: 0

datasets:
  train:
    name: training scenes
    type: LFPairedImageDataset
    dataroot_gt: datasets/train.lmdb
    ang_res: 5
    gt_size: 64
    use_hflip: true
    use_rot: true
    batch_size_per_gpu: 4
    num_worker_per_gpu: 0
  val:
    name: test scenes
    type: LFPairedImageDataset
    dataroot_gt: datasets/test.lmdb
    ang_res: 5

network_g:
  type: EPIResNet
  upscale: 4
  num_feat: 24
  num_block: 3

path:
  pretrain_network_g: ~

train:
  total_iter: 1200
  warmup_iter: 20
  optim_g:
    type: Muon
    lr: 0.015
    adam_lr: 1e-3
    momentum: 0.8
    weight_decay: 0.02
  scheduler:
    type: LinearDecayLR
  pixel_opt:
    type: L1Loss

val:
  val_freq: 600
  save_img: false

logger:
  print_freq: 100
  save_checkpoint_freq: 600
  use_tb_logger: true
