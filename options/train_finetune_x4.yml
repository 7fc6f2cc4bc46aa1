# Fine-tunes the bundled weights on your own scenes; dataroot_gt may also be a directory of scenes.
name: finetune_x4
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
    gt_size: 96
    use_hflip: true
    use_rot: true
    batch_size_per_gpu: 4
    num_worker_per_gpu: 2
  val:
    name: test scenes
    type: LFPairedImageDataset
    dataroot_gt: datasets/test.lmdb
    ang_res: 5

network_g:
  type: EPIResNet

path:
  pretrain_network_g: light_x4

train:
  total_iter: 2000
  warmup_iter: 50
  optim_g:
    type: Muon
    lr: 0.002
    adam_lr: 3e-4
    momentum: 0.9
    weight_decay: 0.02
  scheduler:
    type: LinearDecayLR
  pixel_opt:
    type: L1Loss

val:
  val_freq: 500
  save_img: false

logger:
  print_freq: 100
  save_checkpoint_freq: 500
  use_tb_logger: true
