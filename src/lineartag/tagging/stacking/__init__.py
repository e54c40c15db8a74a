"""The second stage, which turns scores and further features into calibrated confidences."""
