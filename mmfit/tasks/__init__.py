"""What kind of model a package trains, one file each: its samples, and what makes a batch costly.

The front imports these too, so numpy and torch are imported only inside the methods that use them.
"""
