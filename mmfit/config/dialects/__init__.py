"""The only code that knows where mmcv 1.x and mmengine configs keep each setting."""
