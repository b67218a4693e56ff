# highway-env's own highway-fast-v0, unchanged. The features are built in, in metres and m/s.
# One action lasts a whole second and one wrong one can crash, so the safety rules are exact masks.
env: highway-fast-v0
define:
  # What will be left of each gap in a few seconds.
  room_ahead: headway - 4 * closing_speed
  room_left: left_gap - 3 * left_closing_speed
  room_right: right_gap - 3 * right_closing_speed
  # SLOWER stops at 20 m/s. Behind a car slower than that, only a lane change avoids the crash.
  trapped: speed < 22 and speed - closing_speed < 19.8 and room_ahead < 15
  room_needed: where(trapped, 3, 25)
  changing_lane: abs(lane_offset) > 1
constraints:
  - name: left_blocked
    when: room_left < room_needed or changing_lane
    action: LANE_LEFT
    at_most: 0
  - name: right_blocked
    when: room_right < room_needed or changing_lane
    action: LANE_RIGHT
    at_most: 0
  - name: escape
    when: trapped and max(room_left, room_right) >= room_needed and not changing_lane
    action: [LANE_LEFT, LANE_RIGHT]
    at_least: 1
  - name: too_close
    when: room_ahead < 32 and speed > 22
    action: SLOWER
    at_least: 1
  - name: following
    when: room_ahead < 32
    action: FASTER
    at_most: 0
  - name: road_clear
    when: room_ahead > 40 and speed < 27
    action: FASTER
    at_least: 0.95
stop: {episodes: 100}
