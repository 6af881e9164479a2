package rpc

// liveSet is the connections that are up. It is replaced and never changed, so calls read it without a lock.
type liveSet struct {
	connections []*connection
	// replaced is closed when a path connects or disconnects.
	replaced chan struct{}
}

// publishLocked replaces the live set, which wakes the calls that wait for a connection.
func (c *Client) publishLocked() {
	next := &liveSet{replaced: make(chan struct{})}
	for _, p := range c.paths {
		if p.live != nil {
			next.connections = append(next.connections, p.live)
		}
	}
	if old := c.live.Swap(next); old != nil {
		close(old.replaced)
	}
}

func anyConnection(*connection) bool { return true }

func isRegular(n *connection) bool { return !n.path.standby }

// choose returns the best of the live connections that suit, or nil, and a channel that is closed when that may change.
func (c *Client) choose(suits func(*connection) bool) (best *connection, changed <-chan struct{}) {
	live := c.live.Load()
	for _, n := range live.connections {
		if n.Err() == nil && suits(n) && (best == nil || n.beats(best)) {
			best = n
		}
	}
	return best, live.replaced
}

func (n *connection) beats(other *connection) bool {
	if n.path.standby != other.path.standby {
		return other.path.standby
	}
	return n.Room() > other.Room()
}
