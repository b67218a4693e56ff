# Drive 1,000 m through traffic without a crash, from the first episode on.
# Units are metres, seconds and radians; y runs from 0 at the left edge of the road to 12 at the right.
env: rllib_ntk/HighwayPilot-v0
define:
  # Where the car will be in 1.5 s: across the road, and from the centre of its lane.
  y_ahead: y + 1.5 * lateral_speed
  drift: lane_offset + 1.5 * lateral_speed
  # What will be left of the tightest gap in the next lane.
  left_room: min(front_left_gap - 3 * front_left_closing, rear_left_gap - 2 * rear_left_closing)
  right_room: min(front_right_gap - 3 * front_right_closing, rear_right_gap - 2 * rear_right_closing)
  # The gap to the car ahead in 4 s.
  gap_ahead: front_gap + 4 * front_relative_speed
# Where two rules conflict the earlier wins. Opposed rules have a free band between them wherever
# they can, because a network cannot jump from one action to its opposite.
constraints:
  - name: left_edge
    when: y_ahead < 1.5
    action: hard_right
    at_least: 0.95
  - name: right_edge
    when: y_ahead > 10.5
    action: hard_left
    at_least: 0.95
  - name: car_on_left
    when: drift < -0.5 and left_room < 10
    action: hard_right
    at_least: 0.95
  - name: car_on_right
    when: drift > 0.5 and right_room < 10
    action: hard_left
    at_least: 0.95
  - name: veering_left
    when: heading < -0.04
    action: right
    at_least: 0.95
  - name: veering_right
    when: heading > 0.04
    action: left
    at_least: 0.95
  - name: emergency
    when: front_gap + 2.5 * front_relative_speed < 5 and gap_ahead < 12
    action: full_brake
    at_least: 0.95
  - name: too_close
    when: gap_ahead < 12
    action: brake
    at_least: 0.95
  - name: too_slow
    when: speed < 15 and gap_ahead > 15
    action: accelerate
    at_least: 0.95
  - name: too_fast
    when: speed > 30
    action: no_throttle
    at_least: 0.95
stop: {episodes: 200}
