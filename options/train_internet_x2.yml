# LF-InterNet as in its paper: Xavier initialization, 64x64 patches, batch 12, 40 epochs,
# lr halved every 10. An epoch is taken as 40,000 patches, so 3,300 steps (see docs/training.md).
name: internet_x2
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
    batch_size_per_gpu: 12
    num_worker_per_gpu: 2
  val:
    name: test scenes
    type: LFPairedImageDataset
    dataroot_gt: datasets/test.lmdb
    ang_res: 5

network_g:
  type: LFInterNet
  ang_res: 5
  upscale: 2
  num_feat: 64
  num_group: 4
  num_block: 4
  initialization: xavier

path:
  pretrain_network_g: ~

train:
  total_iter: 132000
  optim_g:
    type: Adam
    lr: 5e-4
    betas: [0.9, 0.999]
  scheduler:
    type: MultiStepLR
    milestones: [33000, 66000, 99000]
    gamma: 0.5
  pixel_opt:
    type: L1Loss

val:
  val_freq: 5000
  save_img: false

logger:
  print_freq: 100
  save_checkpoint_freq: 5000
  use_tb_logger: true
