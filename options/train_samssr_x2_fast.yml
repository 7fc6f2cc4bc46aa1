# SAMSSR with quick_start, Muon and a PSNR-like loss, for a quarter of the paper's steps.
name: samssr_x2_fast
model_type: LFSRModel
scale: 2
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
    view_window: random
    batch_size_per_gpu: 4
    num_worker_per_gpu: 2
  val:
    name: test scenes
    type: LFPairedImageDataset
    dataroot_gt: datasets/test.lmdb
    ang_res: 5

network_g:
  type: SAMSSR
  upscale: 2
  num_feat: 64
  num_group: 8
  num_block: 4

path:
  pretrain_network_g: ~

train:
  total_iter: 162500
  precision: auto
  quick_start: true
  warmup_iter: 200
  optim_g:
    type: Muon
    lr: 0.01
    adam_lr: 3e-3
    momentum: 0.9
    weight_decay: 0.02
  scheduler:
    type: LinearDecayLR
  pixel_opt:
    type: LumaChromaLoss

val:
  val_freq: 5000
  save_img: false

logger:
  print_freq: 100
  save_checkpoint_freq: 5000
  use_tb_logger: true
