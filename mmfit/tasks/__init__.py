"""What kind of model a package trains, one file each: its samples, and what makes a batch costly.

A task reads the labels that a model expects, writes the record that a dataset would hand to its
pipeline for one image, and fills the packed sample with ground truth of a realistic size. `base`
lists what can be asked, and `samples` reads a sample of any form. The front imports these too, so
numpy and torch are imported only inside the functions that use them.
"""
