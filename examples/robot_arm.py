"""Make an arm of five links reach a point, in many ways, from the code that says where its hand is.

Five angles and two equations leave three degrees of freedom. `sample` wanders over them, and `solve` picks the
pose that is best by some measure.
"""

import numpy as np

import volte as vt

LINKS = 5


def joints(angles):
    heading = np.cumsum(angles)
    return np.cumsum(np.cos(heading)), np.cumsum(np.sin(heading))


def hand(angles):
    across, up = joints(angles)
    return across[-1], up[-1]


def bending(angles):
    return np.sum(angles[1:] ** 2)


def tilt(angles):
    """Least when the last link points straight down, as it would to pick something up."""
    return 1 + np.sin(np.sum(angles)) + 0.01 * bending(angles)


reach = vt.inverse(hand, like=np.zeros(LINKS), domain=(-2.0, 2.0))


def save_picture(poses_by_title, path):
    import matplotlib.pyplot as plt  # only the picture needs it

    figure, panels = plt.subplots(1, len(poses_by_title), figsize=(13, 4.9), layout="constrained")
    for panel, (title, poses) in zip(panels, poses_by_title.items(), strict=True):
        for pose, colour in zip(poses, plt.cm.viridis(np.linspace(0, 0.9, len(poses))), strict=True):
            panel.plot(*np.pad(joints(pose), ((0, 0), (1, 0))), "o-", color=colour, alpha=0.7, markersize=3)
            panel.plot(*hand(pose), "*", color="crimson", markersize=13, zorder=3)
        panel.plot(0, 0, "ks", markersize=9)
        panel.set(title=title, xlim=(-1.6, 4.6), ylim=(-2.2, 4), aspect="equal", xticks=[], yticks=[])
    figure.savefig(path, dpi=110)


def main(target=(2.5, 1.5), samples=30, path="robot_arm.png"):
    rng = np.random.default_rng(0)
    poses = [reach.sample(target, rng=rng) for _ in range(samples)]
    worst = max(np.hypot(*np.subtract(hand(pose), target)) for pose in poses)
    print(f"{samples} poses reach {target}, the worst within {worst:.1e}")
    straightest = reach.solve(target, objective=bending)
    print(
        f"The least bending is {bending(straightest):.3f}; the samples have at least {min(map(bending, poses)):.3f}"
    )
    picking = [reach.solve((across, 0.0), objective=tilt) for across in (2.0, 2.5, 3.0, 3.5)]
    try:
        reach.solve((6.0, 0.0))
    except vt.NoSolution as error:
        print(f"Out of reach: {error}")
    save_picture({"Samples": poses, "Least bending": [straightest], "Pointing down": picking}, path)
    print(f"Saved {path}")


if __name__ == "__main__":
    main()
